"""`FileGraph`: a factor graph with the names and the objective sense of its file."""

from structpred.graph import FactorGraph


class FileGraph(FactorGraph):
    """A graph from `read`. The array `"x"` holds the file's variables, in the file's order.

    Attributes:
        is_minimization: Whether the file minimises a cost, which is the negated score.
        variable_names: The file's name for each variable of `"x"`, or None if it has no names.
        state_names: The names of the states of each variable that has them, by its index.
        score_cutoff: The file accepts only an assignment that scores more. It is finite if
            the bound on the total cost in a `.wcsp` or `.cfn` file may exclude an assignment.
            `solve`, `top_k` and `conflict` apply it, and sums over assignments reject it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_minimization = False
        self.variable_names: list[str] | None = None
        self.state_names: dict[int, list[str]] = {}

    def convert_to_objective(self, score: float) -> float:
        """Convert a score or a bound to the value that other tools report for the file.

        Args:
            score: A score of this graph, such as `Solution.score` or `Solution.bound`.

        Returns:
            `-score` if the file minimises, and otherwise `score`.
        """
        return 0.0 - score if self.is_minimization else score


def has_cost_objective(graph: FactorGraph) -> bool:
    """Whether `graph` came from a file that minimises, which writers then do too."""
    return isinstance(graph, FileGraph) and graph.is_minimization


def get_file_variable_names(graph: FactorGraph) -> list[str]:
    return (graph.variable_names or []) if isinstance(graph, FileGraph) else []
