"""The multitask transition parser of Hershcovich, Abend and Rappoport (2018)."""
