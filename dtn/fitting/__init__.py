"""The one ALS loop, and the parts that it is given."""
