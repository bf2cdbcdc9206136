# R's bnlearn. Takes a job and its arguments, and prints the same JSON as benchmarks/worker.py.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)

factors <- function(name, net) {
  frame <- read.csv(paste0(name, ".csv"), colClasses = "integer", check.names = FALSE)
  for (column in names(frame)) {
    levels <- dimnames(net[[column]]$prob)[[1]]
    frame[[column]] <- structure(frame[[column]] + 1L, levels = levels, class = "factor")
  }
  frame
}
numbers <- function(x) paste(format(x, digits = 15), collapse = ",")
spread <- function(x) x[(0:99 * as.numeric(length(x))) %/% 100 + 1]
first_label_shares <- function(x) {
  pairs <- crossprod(sapply(x[sort(names(x), method = "radix")], function(v) v == "s0")) / nrow(x)
  pairs[lower.tri(pairs, diag = TRUE)]
}

measure <- function(run, answer, rows, repeats = 5) {
  seconds <- c()
  for (i in 0:repeats) seconds <- c(seconds, system.time(result <- run())[["elapsed"]])
  cat(sprintf(
    '{"first": %f, "warm": %f, "rows": %d, "answer": [%s]}\n',
    seconds[1], max(median(seconds[-1]), 0.001), as.integer(rows), answer(result)
  ))
}

jobs <- list(
  sample = function(network, rows) {
    net <- read.bif(paste0(network, ".bif"))
    measure(function() rbn(net, as.integer(rows)), function(x) numbers(first_label_shares(x)), rows)
  },
  log_prob = function(network) {
    net <- read.bif(paste0(network, ".bif"))
    frame <- factors(network, net)
    measure(function() logLik(net, frame, by.sample = TRUE), function(x) numbers(spread(x)), nrow(frame))
  },
  fit_frame = function() {
    net <- read.bif("alarm.bif")
    frame <- factors("alarm", net)
    graph <- bn.net(net)
    target <- strsplit(readLines("question.json", warn = FALSE), '"')[[1]][4]
    measure(function() bn.fit(graph, frame), function(x) numbers(sort(c(x[[target]]$prob))), nrow(frame))
  },
  learn = function(network, seed) {
    frame <- factors(paste0(network, "-", seed), read.bif(paste0(network, ".bif")))
    edges <- function(x) paste(sprintf('["%s", "%s"]', arcs(x)[, 1], arcs(x)[, 2]), collapse = ",")
    measure(function() tabu(frame), edges, 1, repeats = 2)
  }
)
do.call(jobs[[arguments[1]]], as.list(arguments[-1]))
