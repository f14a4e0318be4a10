"""Reading and writing the files of users and of their programs."""
