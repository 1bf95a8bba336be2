"""Twenty slow requests among 20,000, with no filter."""

import pytest
import slow_requests
from rig import sources


@sources("conda-3.11-bridge")
@pytest.mark.parametrize("server", slow_requests.SERVERS)
def test_twenty_in_twenty_thousand(source, server):
    print(slow_requests.check(server, source, 20_000, 20))
