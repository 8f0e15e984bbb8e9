"""The SPO+ loss (Elmachtoub and Grigas, 2022), for training a predictor of scores."""
