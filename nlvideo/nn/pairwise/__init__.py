"""The pairwise functions. Defining a subclass of `Pairwise` is what registers it."""

from nlvideo.discovery import import_all

import_all(__name__)
