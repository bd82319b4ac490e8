"""One reader for each way that job records are saved. `detection` picks among them."""
