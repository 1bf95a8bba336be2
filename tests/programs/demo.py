"""What `make demo` traces: a small shop that serves orders from two threads."""

import json
import time
from concurrent.futures import ThreadPoolExecutor


class Database:
    def query(self, seconds):
        time.sleep(seconds)

    def load_item(self, name):
        self.query(0.015)
        return {"name": name, "price": len(name)}


class Cart:
    def __init__(self, database, names):
        self.items = []
        for name in names:
            self.items.append(database.load_item(name))

    def total(self):
        return sum(item["price"] for item in self.items)


def authenticate(database):
    database.query(0.025)


def render(cart):
    time.sleep(0.02)
    return json.dumps({"total": cart.total(), "items": len(cart.items)})


def handle_order(names):
    database = Database()
    authenticate(database)
    return render(Cart(database, names))


def main():
    orders = [["tea"], ["rice", "salt"], ["oil", "figs", "leek", "nuts", "oats", "peas"], ["jam"]]
    with ThreadPoolExecutor(2) as pool:
        for reply in pool.map(handle_order, orders):
            print(reply)


main()
