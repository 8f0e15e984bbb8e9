"""The `sdp` command. Each subcommand is a thin wrapper, and imports torch only when it runs."""

from sdp.cli import files, models, parse, scores, train
from sdp.cli.memory import limit_onednn_caches
from structpred.terminal import create_app, run_app

app = create_app(
    """Train, run and score semantic dependency parsers.

    \b
    Example:
      sdp parse notes.txt
    """
)
app.command("train")(train.train_model)
app.command("parse")(parse.parse_input)
app.command("eval")(scores.evaluate_predictions)
app.command("check")(models.check_decoder)
app.command("convert")(files.convert_file)
app.command("stats")(scores.describe_corpora)
app.command("show")(files.draw_graphs)


def main() -> None:
    limit_onednn_caches()
    run_app(app)
