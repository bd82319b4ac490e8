from .answers import Forecast as Forecast
from .answers import PastJob as PastJob
from .answers import Verdict as Verdict
from .settings import Settings as Settings
