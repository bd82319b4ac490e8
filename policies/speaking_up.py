"""Which advice is worth interrupting a user with at submit."""

from forecast import Forecast, Verdict


def why_not_worth_saying(forecast: Forecast, limit_s: float, least_saving_s: float) -> str:
    """Empty if it is worth saying. `limit_s` is the limit that the job asks for."""
    if forecast.new_limit_s is None:
        return "nothing to act on"
    if forecast.verdict is Verdict.SHORTEN and limit_s - forecast.new_limit_s < least_saving_s:
        return "the saving is too small to mention"
    return ""
