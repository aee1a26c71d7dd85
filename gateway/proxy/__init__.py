"""All sockets and pipes: the doors, the pipeline behind them, and the hook interface."""
