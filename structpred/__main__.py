"""`python -m structpred` is the `structpred` command."""

from structpred.cli import main

main()
