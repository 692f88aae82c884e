"""`report`: learning curves and final scores of runs, as one page, figures and tables."""
