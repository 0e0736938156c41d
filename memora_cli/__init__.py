"""Long-term memory for AI agents, over one SQLite file.

The names that this module exports are the public API. Every submodule is private.
"""

from memora_cli.version import __version__ as __version__

TYPE_CHECKING = False  # a hook cannot afford to import `typing`

if TYPE_CHECKING:
    from memora_cli.api.exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Import the exports on first use. `Memora` alone loads none of the others."""
        from importlib import import_module

        if name == "__all__":
            return [*import_module(f"{__name__}.api.exports").__all__, "__version__"]
        if name[:1].isupper():
            if name == "Memora":
                return import_module(f"{__name__}.api").Memora
            exports = import_module(f"{__name__}.api.exports")
            if name in exports.__all__:
                return getattr(exports, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
