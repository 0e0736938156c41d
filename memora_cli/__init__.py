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
            return [*import_module(f"{__name__}.exports").__all__, "__version__"]
        for home in ("errors", "memory", "facade", "exports") if name[:1].isupper() else ():
            module = import_module(f"{__name__}.{home}")
            is_defined_there = getattr(getattr(module, name, None), "__module__", None) == module.__name__
            if is_defined_there or name in getattr(module, "__all__", ()):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
