"""The networks. They import nothing else from `lib`, so a reader can take them alone."""
