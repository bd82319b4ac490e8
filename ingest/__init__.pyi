from .errors import WalltimeError as WalltimeError
from .jobs import job_table as job_table
from .request import Request as Request
from .request import Wishes as Wishes
from .history.state import History as History
