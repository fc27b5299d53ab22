# Seconds for lme4 and glmmTMB on one model, as JSON. Arguments: the table, the formula, the family,
# and whether the model is large. A large one gets errors, and any other lme4's profile intervals.
suppressMessages({
  library(lme4)
  library(glmmTMB)
})
given <- commandArgs(trailingOnly = TRUE)
table <- read.csv(given[1], stringsAsFactors = TRUE)
if ("period" %in% names(table)) table$period <- factor(table$period)
model <- as.formula(given[2])
is_large <- given[4] == "True"

seconds <- function(work) system.time(suppressWarnings(suppressMessages(work)))[["elapsed"]]
with_lme4 <- function() {
  if (given[3] == "gaussian") lmer(model, table, REML = FALSE) else glmer(model, table, binomial)
}
if (is_large) {
  cat(sprintf(
    '{"lme4": %f, "glmmTMB": %f}', seconds(vcov(with_lme4())),
    seconds(vcov(glmmTMB(model, table, family = given[3])))
  ))
} else {
  taken <- seconds(limits <- try(confint(with_lme4(), quiet = TRUE), silent = TRUE))
  cat(if (inherits(limits, "try-error")) "{}" else sprintf('{"lme4": %f}', taken))
}
