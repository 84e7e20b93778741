from vadscore.bench.score_sources import read_detectors


def read_scores(*arguments, **options):
    """Read a file that has exactly one detector."""
    (source,) = read_detectors(*arguments, **options)
    return source
