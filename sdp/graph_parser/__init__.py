"""The graph-based parser of Peng, Thomson and Smith (2017). Section numbers are that paper's."""
