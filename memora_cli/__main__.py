"""The entry point. It hands hooks and `recall` to the worker if one is running, and else runs the command.

Until it knows that it must do the work itself, it imports next to nothing: see `channel`.
"""

import sys
import time

import memora_cli.channel as channel  # `from` would first ask the package, which imports importlib

if sys.platform != "win32":
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VALUED_OPTIONS = ("--db", "--config", "--set")
_STDIN_SECONDS = 0.5
_LARGEST_STDIN = 2_000_000
"""In bytes. A larger one would hold up the worker's other callers, and stay in its memory."""


def main() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    arguments, stdin, waited = sys.argv[1:], bytearray(), 0.0
    command = _command_of(arguments)
    try:
        if _suits_worker(command, arguments) and (worker := _reach_worker(arguments)):
            started = time.monotonic()
            if answer := _ask_worker(*worker, command, arguments, stdin):
                return _deliver(command, *answer)
            # However long the worker took to decline, a guard must have time left.
            waited = min(time.monotonic() - started, channel.ACKNOWLEDGE_SECONDS)
        return _fallback().run_here(command, arguments, bytes(stdin), waited)  # type: ignore[no-any-return]
    except KeyboardInterrupt:
        return 130


def _command_of(arguments: list[str]) -> str:
    """Return the first word that is not an option or its value, or nothing where help is wanted."""
    if "--help" in arguments or "-h" in arguments:
        return ""
    pairs = zip(["", *arguments], arguments, strict=False)
    return next((word for before, word in pairs if word[:1] != "-" and before not in _VALUED_OPTIONS), "")


def _suits_worker(command: str, arguments: list[str]) -> bool:
    # A program that swaps the streams is only calling us.
    is_own_process = sys.stdout is sys.__stdout__ and all((sys.stdin, sys.stdout, sys.stderr))
    # A batch prints as it goes, and a path such as /dev/fd/63 means another file in another process.
    must_stay = any(word.startswith("--batch") or "/dev/fd/" in word for word in arguments)
    can_pass = channel.SUPPORTED and sys.getfilesystemencoding() == "utf-8"
    return command in ("hook", "recall") and is_own_process and can_pass and not must_stay


def _reach_worker(arguments: list[str]) -> tuple[channel.Connection, str] | None:
    """Return a connection to the worker, and its address. Whoever has to start it gets None."""

    def dial() -> tuple[channel.Connection, str] | None:
        address = channel.address(_cache_folder())
        return (connection, address) if address and (connection := channel.dial(address)) else None

    # One caller is quicker by itself than by a worker that is starting, but twenty at once are not.
    return dial() or (None if _fallback().start_worker(arguments) else dial())


def _fallback() -> "Any":
    """Import the module that runs commands in this process, with the packages that it needs."""
    if "site" not in sys.modules:  # started by `channel.lean_command`
        import site

        site.main()
    from memora_cli.cli import fallback

    return fallback


def _ask_worker(
    connection: channel.Connection, address: str, command: str, arguments: list[str], stdin: bytearray
) -> tuple[int, list[tuple[int, bytes]]] | None:
    """Return the exit code and output that the worker gives, or None. What is read collects in `stdin`."""
    started = time.monotonic() - time.process_time()
    try:
        reads = command == "hook" or any(word.rpartition("=")[2] in ("-", "/dev/stdin") for word in arguments)
        if reads and not _read_stdin(stdin):
            return None
        folder = posix.stat(".")
        job = {
            "do": "command",
            "command": command,
            "arguments": arguments,
            "environ": posix.environ,
            "folder": (posix.getcwd(), folder.st_dev, folder.st_ino),
            "stdin": bytes(stdin),
            "terminals": (posix.isatty(1), posix.isatty(2)),
            "columns": _columns(),
            "elapsed": time.monotonic() - started,
        }
        return channel.exchange(connection, address, job)  # type: ignore[no-any-return]
    except (OSError, channel.Unavailable):
        return None
    finally:
        connection.close()


def _cache_folder() -> str:
    """Return the folder that `settings.paths.locate` would. A wrong guess only misses the worker."""
    home, given, xdg = (
        posix.environ.get(name, b"").decode(errors="surrogateescape")
        for name in (b"HOME", b"MEMORA_CACHE", b"XDG_CACHE_HOME")
    )
    if given:
        return home + given[1:] if given.startswith("~/") else given
    usual = f"{home}/Library/Caches" if sys.platform == "darwin" else f"{home}/.cache"
    return f"{xdg if xdg.startswith('/') else usual}/memora"


def _read_stdin(data: bytearray) -> bool:
    """Read standard input into `data`. Return False if it is a terminal, slow to end, or huge."""
    from select import select

    end = time.monotonic() + _STDIN_SECONDS
    while not posix.isatty(0) and len(data) < _LARGEST_STDIN:
        if (left := end - time.monotonic()) <= 0 or not select([0], [], [], left)[0]:
            break
        if not (chunk := posix.read(0, 1 << 16)):
            return True
        data += chunk
    return False


def _columns() -> int:
    """Return the width of the first standard stream that is a terminal, as Rich would, or 0."""
    return next((posix.get_terminal_size(stream).columns for stream in range(3) if posix.isatty(stream)), 0)


def _deliver(command: str, code: int, output: list[tuple[int, bytes]]) -> int:
    """Write the worker's output to our own streams, and return the exit code."""
    try:
        for stream, data in output:
            while data:
                data = data[posix.write(stream, data) :]
    except OSError as error:
        if command != "hook" and not isinstance(error, BrokenPipeError):
            print(f"error: output: {error.strerror}.", file=sys.stderr)
            return 3
    if command == "hook":
        posix._exit(code)  # an orderly exit takes a tenth of the hook's time
    return code


if __name__ == "__main__":
    sys.exit(main())
