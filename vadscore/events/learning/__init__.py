"""Learning the question `learned` from labelled frames. `vadscore.scores.learned` applies the result on reading."""
