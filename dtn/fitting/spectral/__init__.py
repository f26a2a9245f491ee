"""What rests on singular vectors: direct decompositions, HOOI, and compression before a fit."""
