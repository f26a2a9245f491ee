"""The public `fit` and model classes. They check what users pass, and delegate."""
