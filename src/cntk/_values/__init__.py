"""Data as users hand it over and get it back: arrays, minibatches of sequences, and the devices they lie on."""
