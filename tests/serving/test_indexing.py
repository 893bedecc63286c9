"""LangChain's and LlamaIndex's Ollama classes index a folder, with all their default settings."""

import socket

import pytest
from clients_support import FRANCE, MINILM
from served import serve

# Longer than the embedder's 256 tokens, so a document that was cut would be like all the others.
OPENING = (
    "This leaflet is one of a series that the town library prints for its readers each spring. "
    "Please return it to the front desk when you are done, so that others may read it as well. "
) * 7
SUBJECTS = {
    "bees.txt": "The library's honey bees live in two hives on the roof. The beekeeper, Martha, "
    "collects the honey in August, and leaves enough for the colony to live on in winter.",
    "trains.txt": "The night train to Vienna leaves from platform nine. Tickets for its sleeping "
    "car are sold at the railway station, and bicycles travel free in the last carriage.",
    "bread.txt": "Sourdough bread needs only flour, water and salt. Let the dough rise overnight, "
    "and bake the loaf in a very hot oven until its crust is dark brown.",
}
QUESTIONS = {
    "bees.txt": "Who collects the honey?",
    "bread.txt": "How do I bake a loaf?",
    "trains.txt": "To which city does the night train go?",
}


@pytest.fixture(scope="module")
def url(nybble, saved_smollm2):
    with serve(nybble, f"smol={saved_smollm2}", f"minilm={MINILM}", "--seed", 1) as server:
        yield server.url


@pytest.fixture
def folder(url, tmp_path, monkeypatch):
    """The documents. Meanwhile, no host but this machine can be looked up."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        assert host == "127.0.0.1", f"a library tried to reach {host}"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("no_proxy", "*")
    for name in ("LANGSMITH_TRACING_V2", "LANGSMITH_TRACING"):
        monkeypatch.setenv(name, "false")
    for name in ("NLTK_DATA", "TIKTOKEN_CACHE_DIR"):  # LlamaIndex has its own copies
        monkeypatch.delenv(name, raising=False)
    for name, subject in SUBJECTS.items():
        (tmp_path / name).write_text(OPENING + subject)
    return tmp_path


def test_langchain(url, folder):
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_ollama import ChatOllama, OllamaEmbeddings
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    files = sorted(folder.iterdir())
    chunks = RecursiveCharacterTextSplitter().create_documents(
        [file.read_text() for file in files], [{"name": file.name} for file in files]
    )
    assert min(len(chunk.page_content) for chunk in chunks) > 1000
    embeddings = OllamaEmbeddings(model="minilm", base_url=url)
    store = InMemoryVectorStore.from_documents(chunks, embeddings)
    for name, question in QUESTIONS.items():
        best = store.similarity_search(question)[0]
        assert best.metadata["name"] == name

    chat = ChatOllama(model="smol", base_url=url)
    assert "Paris" in chat.invoke(FRANCE).content
    # So small a model often misreads a document, so only the answer's form is checked.
    reply = chat.invoke(f"{best.page_content}\n\n{question}")
    assert reply.content.strip()
    assert reply.response_metadata["done_reason"] == "stop"


def test_llama_index(url, folder):
    from llama_index.core import SimpleDirectoryReader, VectorStoreIndex
    from llama_index.embeddings.ollama import OllamaEmbedding
    from llama_index.llms.ollama import Ollama

    documents = SimpleDirectoryReader(folder).load_data()
    embeddings = OllamaEmbedding("minilm", base_url=url)
    index = VectorStoreIndex.from_documents(documents, embed_model=embeddings)
    assert min(len(node.text) for node in index.docstore.docs.values()) > 1000
    for name, question in QUESTIONS.items():
        assert index.as_retriever().retrieve(question)[0].metadata["file_name"] == name

    chat = Ollama("smol", base_url=url)
    assert "Paris" in chat.complete(FRANCE[0]["content"]).text
    answer = index.as_query_engine(llm=chat).query(question)
    assert answer.source_nodes[0].metadata["file_name"] == name
    assert answer.response != "Empty Response"  # what LlamaIndex puts for no text
