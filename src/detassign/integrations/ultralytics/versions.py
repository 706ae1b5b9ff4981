"""The host's rule and the form of its loss both changed within 8.4, so earlier releases are refused."""

from detassign.integrations.hosts import check_version, import_host

TESTED = "8.4.190"


def check_host() -> str:
    """The installed version, if it is one that can be served."""
    host = import_host("ultralytics", extra="ultralytics")
    check_version(host, TESTED, "8.5")
    return str(host.__version__)
