# MERGED: write a docstring for this new package
