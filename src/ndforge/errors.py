"""Errors that are the user's to fix. Only entry points print them."""

_LONGEST_SHOWN = 60


class NdforgeError(Exception):
    """A cause and its fix, in the user's terms."""

    exit_code = 1

    def __init__(self, cause: str, *, fix: str = "") -> None:
        super().__init__(f"{cause}\n  fix: {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


class InputError(NdforgeError, ValueError):
    """A config value, flag or file that cannot be used."""

    exit_code = 2


class ArgumentError(InputError):
    """A bad argument of a function whose command has a flag of the same name."""

    def __init__(self, name: str, given: object, problem: str, *, fix: str) -> None:
        super().__init__(f"{name} is {_shown(given)}: {problem}", fix=fix)
        self.name, self.given, self.problem = name, given, problem

    def as_flag(self) -> "ArgumentError":
        """The same error for the command line, where `pod_cpu` is `--pod-cpu`."""
        flag = f"--{self.name.replace('_', '-')}"
        return ArgumentError(flag, self.given, self.problem, fix=self.fix)


def _shown(given: object) -> str:
    """A value, made short and printable."""
    if isinstance(given, int) and abs(given) >= 10**_LONGEST_SHOWN:
        return "huge"
    text = str(given) if str(given).isprintable() else ascii(str(given))[1:-1]
    return f"{text[:_LONGEST_SHOWN]}..." if len(text) > _LONGEST_SHOWN else text or "empty"
