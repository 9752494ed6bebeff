# Makes terms_of_r.tsv: generated formulas, each with R's intercept and terms. Run it with Rscript, in this folder.
set.seed(1)
generated <- function(depth) {
  if (depth == 0) return(sample(c("x", "z", "a", "b", "c", "0", "1"), 1, prob = c(3, 3, 3, 3, 3, 1, 1)))
  part <- function() generated(sample(c(depth - 1, 0:(depth - 1)), 1))
  sign <- sample(c("+", "-", ":", "*", "/", "^", "unary"), 1, prob = c(6, 3, 2, 3, 1, 1, 1))
  text <- switch(sign,
    "^" = sprintf("((%s)^%d)", part(), sample(2:3, 1)),
    unary = paste0(sample(c("-", "-", "+"), 1), part()),
    paste(part(), sign, part())
  )
  if (runif(1) < 0.5) sprintf("(%s)", text) else text
}
chosen <- c("(x - 1):a", "(0 + x) + z", "(x + 0) * z", "x - -z", "x + z + -z", "(1 + x) * a", "x - -1", "(1 + x):a")
sides <- unique(c(chosen, replicate(400, generated(sample(2:4, 1)))))
writeLines(con = "terms_of_r.tsv", vapply(sides, function(side) {
  found <- terms(as.formula(paste("y ~", side)))
  paste(side, attr(found, "intercept"), paste(attr(found, "term.labels"), collapse = " "), sep = "\t")
}, ""))
