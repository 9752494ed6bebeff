// The seven GLMs that Stan has, on the parameter vector of glm_problems.py.
data {
  int family, N, M, K, extras, trials, normalised;
  matrix[N, M] x;
  vector[N] real_y;
  array[N] int y;
}
transformed data {
  array[N] int y_from_one;
  for (n in 1:N) y_from_one[n] = y[n] + 1;
}
parameters {
  vector[(M + 1) * K + extras] theta;
}
model {
  vector[M * K] beta = segment(theta, K + 1, M * K);
  vector[extras] extra = exp(tail(theta, extras));
  if (normalised) {  // to check agreement
    if (family == 0) target += normal_id_glm_lpdf(real_y | x, theta[1], beta, extra[1]);
    if (family == 1) target += bernoulli_logit_glm_lpmf(y | x, theta[1], beta);
    if (family == 2) target += binomial_logit_glm_lpmf(y | trials, x, theta[1], beta);
    if (family == 3) target += poisson_log_glm_lpmf(y | x, theta[1], beta);
    if (family == 4) target += neg_binomial_2_log_glm_lpmf(y | x, theta[1], beta, extra[1]);
    if (family == 5) target += ordered_logistic_glm_lpmf(y_from_one | x, beta, cumulative_sum(extra) - 2.5 - theta[1]);
    if (family == 6) target += categorical_logit_glm_lpmf(y_from_one | x, head(theta, K), to_matrix(beta, M, K, 0));
  } else {  // Stan's fastest spelling drops the constants
    if (family == 0) target += normal_id_glm_lupdf(real_y | x, theta[1], beta, extra[1]);
    if (family == 1) target += bernoulli_logit_glm_lupmf(y | x, theta[1], beta);
    if (family == 2) target += binomial_logit_glm_lupmf(y | trials, x, theta[1], beta);
    if (family == 3) target += poisson_log_glm_lupmf(y | x, theta[1], beta);
    if (family == 4) target += neg_binomial_2_log_glm_lupmf(y | x, theta[1], beta, extra[1]);
    if (family == 5) target += ordered_logistic_glm_lupmf(y_from_one | x, beta, cumulative_sum(extra) - 2.5 - theta[1]);
    if (family == 6) target += categorical_logit_glm_lupmf(y_from_one | x, head(theta, K), to_matrix(beta, M, K, 0));
  }
}
