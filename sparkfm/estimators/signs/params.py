"""The Params of sign prediction."""

from sparkfm.estimators.fm.params import FMBaseParams, ProbabilityParams
from sparkfm.estimators.params import ValidatedParam


class SignParams(FMBaseParams, ProbabilityParams):
    srcCol = ValidatedParam(str, "src", "column of the source vertices: strings or integers")
    dstCol = ValidatedParam(str, "dst", "column of the target vertices")
    signCol = ValidatedParam(str, "sign", "column of numbers: above 0 is positive, below 0 negative, 0 or null unknown")
    edgeCols = ValidatedParam(list, None, "the edges' columns to learn from, encoded as FMClassifier's inputCols")
    vertexCols = ValidatedParam(list, None, "the vertices' columns to learn from, for both ends of an edge")
    categoricalCols = ValidatedParam(list, None, "numeric edgeCols and vertexCols to encode as categories")
    structure = ValidatedParam(bool, True, "learn from signed degrees, triads and the reverse edge as well as the ids")
    lambdaW = ValidatedParam(
        float, None, "precision of the weights' prior; with structure, by default 2", min_value=0, max_value=1e30
    )
    lambdaV = ValidatedParam(
        float, None, "precision of the factors' prior; with structure, by default 10", min_value=0, max_value=1e30
    )
