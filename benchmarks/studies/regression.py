"""The regression's studies, by name."""

from benchmarks.studies import regression_covariates as covariates
from benchmarks.studies import regression_intervals as intervals
from benchmarks.studies import regression_outliers as outliers

STUDIES = {
    "intervals": ("Coverage of 95% intervals", intervals.tabulate_intervals),
    "late": ("Coverage with the signal in late components", intervals.tabulate_late_signal),
    "noisy": ("Coverage on noisy curves of 365 points", intervals.tabulate_noisy_curves),
    "copies": ("Coverage with weights and repeated scans", intervals.tabulate_copies),
    "bootstraps": ("Coverage of 95% bootstrap intervals", intervals.tabulate_bootstraps),
    "effect": ("The test of no effect at 5%", covariates.tabulate_effect),
    "covariates": ("Tests and intervals with many covariates", covariates.tabulate_covariates),
    "confounding": ("The test of a correlated covariate at 5%", covariates.tabulate_confounding),
    "few-clusters": ("Coverage with few clusters", covariates.tabulate_clusters),
    "cluster-tests": ("Tests at 5% with few clusters", covariates.tabulate_cluster_tests),
    "resistance": ("Test RMSE over that of the clean fit", outliers.tabulate_resistance),
    "factors": ("Test RMSE with a factor, over that of the clean fit", outliers.tabulate_factors),
    "tecator": ("Test RMSE, and median absolute error, on Tecator", outliers.tabulate_tecator),
}
