"""A SetupError whose two halves `diagnose` can show apart."""

from ranks._findings import SetupError


class Obstacle(SetupError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}: {fix}")
        self.problem = problem
        self.fix = fix

    def __reduce__(self) -> tuple[type["Obstacle"], tuple[str, str]]:
        return Obstacle, (self.problem, self.fix)
