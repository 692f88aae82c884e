"""`robotrl imagine`: a model's open-loop predictions beside the truth."""
