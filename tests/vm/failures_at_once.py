"""A pytest plugin: in a run that takes hours, a failure's reason mustn't wait for the end."""


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n---- {report.nodeid}\n{report.longreprtext}\n----", flush=True)
