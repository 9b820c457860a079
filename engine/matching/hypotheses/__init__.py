"""The ways in which a pair may correspond, and the search among them."""
