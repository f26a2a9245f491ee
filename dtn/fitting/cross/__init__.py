"""Cross approximation: a train from few values of a tensor, chosen where they say most."""
