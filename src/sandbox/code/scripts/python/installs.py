"""Lets a running interpreter import what has been installed or written since it began."""

import os
import sys


def notice() -> None:
    """Python lists folders once, and skips the user's if it is absent at the start."""
    site = sys.modules.get("site")
    if site and site.ENABLE_USER_SITE and site.USER_SITE not in sys.path:
        if os.path.isdir(site.USER_SITE):
            system = [path for path in sys.path if path.endswith("-packages")]
            sys.path.insert(sys.path.index(system[0]) if system else len(sys.path), site.USER_SITE)
            site.addsitedir(site.USER_SITE)
    for path, finder in list(sys.path_importer_cache.items()):
        getattr(finder, "invalidate_caches", int)()
        if finder is None:
            del sys.path_importer_cache[path]
