"""`python -m uniflow_train`."""

from uniflow_train.cli import main

if __name__ == "__main__":
    main()
