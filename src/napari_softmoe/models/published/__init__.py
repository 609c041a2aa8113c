"""Other people's models, in WSInfer's layout."""
