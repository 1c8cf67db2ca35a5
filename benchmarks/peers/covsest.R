# Times rrcov's S-estimator on the samples in a binary file, and overwrites it with the results.
suppressMessages(library(rrcov))
arguments <- commandArgs(TRUE)
shape <- rev(as.integer(arguments[2:4]))
samples <- array(readBin(arguments[1], "double", prod(shape)), shape)
set.seed(1)
invisible(CovSest(matrix(rnorm(100), 50)))
estimate <- function(i) {
  fit <- CovSest(t(samples[, , i]))
  c(getCenter(fit), getCov(fit))
}
seconds <- system.time(results <- sapply(seq_len(shape[3]), estimate))[["elapsed"]]
writeBin(c(seconds, results), arguments[1])
