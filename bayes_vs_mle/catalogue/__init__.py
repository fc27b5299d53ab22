"""The machinery of the catalogue: a `Problem`, its lesson, and the gallery of all of them."""
