"""`python -m histocaps`: the command, with the working folder's own code if it is a clone."""

from histocaps.cli import run

if __name__ == "__main__":
    run()
