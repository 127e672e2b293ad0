"""`python -m nearsight` is the `nearsight` command."""

from nearsight.cli import main

main()
