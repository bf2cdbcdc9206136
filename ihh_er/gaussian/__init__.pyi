from .cond_normal import CondNormal as CondNormal
from .pair import DEFAULT as DEFAULT
from .pair import Pair as Pair
from .pair import log_prob as log_prob
from .pair import model as model
from .pair import model_x_given_y as model_x_given_y
from .pair import model_y_given_x as model_y_given_x
from .pair import sample as sample
