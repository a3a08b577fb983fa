"""An argparse parser whose complaints end the command as all other bad input does."""

import argparse
from typing import NoReturn

from vlsft.errors import UserError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")
