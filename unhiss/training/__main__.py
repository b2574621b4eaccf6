"""`train.py`, for a program that starts it and cannot know where that file is."""

from unhiss.training.command import main

if __name__ == "__main__":
    main()
