"""A policy and a job table as the records that the kernel reads."""

import numpy as np
import pandas as pd

from forecast import outlook
from ingest import Wishes
from policies.boost_scale import BOOST_WITHOUT_WEIGHTS
from policies.kernel import NO_COLUMN, RULES, Records
from policies.policy import Policy, Rules

_COLUMNS = {"arfwt": outlook.ARFWT, "arfbe": outlook.ARFBE, "curve": NO_COLUMN, "off": NO_COLUMN}


def encode_rules(*all_rules: Rules) -> Records:
    rows = [
        (
            _COLUMNS.get(rules.rank_by, rules.rank_percentile - 1),
            _COLUMNS.get(rules.soft_limit, rules.soft_percentile - 1),
            BOOST_WITHOUT_WEIGHTS if rules.max_boost is None else rules.max_boost,
            rules.size_weight,
            rules.soft_margin,
            rules.ageing_h * 3600,
            rules.starving_h * 3600,
            rules.keep_site_order,
        )
        for rules in all_rules
    ]
    return np.array(rows, RULES)


def assign_rules(policy: Policy, jobs: pd.DataFrame, standing: Records) -> Records:
    """Fill in which rules each job follows and whether it takes part; return those rules."""
    standing["rules"], partitions = pd.factorize(jobs["partition"].fillna(""))
    standing["excluded"] = False
    for column in ("user", "account", "qos"):
        codes, values = pd.factorize(jobs[column].fillna(""))
        excluded = np.array([policy.excludes(**{column: value}) for value in values], bool)
        standing["excluded"] |= excluded[codes]
    codes, comments = pd.factorize(jobs["comment"].fillna(""))
    declined = np.array([Wishes.from_comment(comment).off for comment in comments], bool)
    standing["declined"] = declined[codes]
    return encode_rules(*map(policy.rules_for, partitions))
