"""The watch service, which checks images against references and concepts on its own replica of the indexes."""
