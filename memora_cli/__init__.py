"""Long-term memory for AI agents, over one SQLite file.

The names that this module exports are the public API. Every submodule is private.
"""

from memora_cli.version import __version__ as __version__

TYPE_CHECKING = False  # a hook cannot afford to import `typing`

if TYPE_CHECKING:
    from memora_cli.exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Import an export on first use, from the lightest module that has it."""
        from importlib import import_module

        if name == "__all__":
            exports = vars(import_module(f"{__name__}.exports"))
            return ["__version__", *(key for key in exports if key[0].isupper())]
        for home in ("errors", "memory", "facade", "exports") if name[:1].isupper() else ():
            module = import_module(f"{__name__}.{home}")
            found = getattr(module, name, None)
            if found and (home == "exports" or getattr(found, "__module__", None) == module.__name__):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
