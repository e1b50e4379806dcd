import zlib


def pytest_collection_modifyitems(config, items):
    """Each kernel test takes one of the other CPUs, or with --exhaustive all of them."""
    cases = {}
    for item in items:
        if "other_cpu" in item.fixturenames:
            own = item.callspec.id.replace(item.callspec.params["other_cpu"], "", 1).strip("-")
            cases.setdefault(f"{item.originalname}[{own}]", []).append(item)
    dropped = set()
    for name, some in () if config.getoption("--exhaustive") else cases.items():
        dropped |= set(some) - {some[zlib.crc32(name.encode()) % len(some)]}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
