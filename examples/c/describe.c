// describe MODEL IMAGE: streams a vision model's greedy description of a picture.
#include <nybble/nybble.h>
#include <stdio.h>

static const char* const kConversation =
    "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"image\"},"
    " {\"type\": \"text\", \"text\": \"Describe this image.\"}]}]}";

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: describe MODEL IMAGE\n");
    return 2;
  }
  nybble_image* image = NULL;
  nybble_model* model = NULL;
  nybble_tokenizer* tokenizer = NULL;
  nybble_text* prompt = NULL;
  nybble_stream* stream = NULL;
  nybble_request request;
  bool failed = nybble_image_read(argv[2], &image) || nybble_model_load(argv[1], NULL, &model) ||
                nybble_model_tokenizer(model, &tokenizer) ||
                nybble_chat_prompt_json(tokenizer, kConversation, &prompt) ||
                nybble_request_init(&request, sizeof request);
  if (!failed) {
    const nybble_image* images[] = {image};
    request.prompt = prompt->tokens;
    request.prompt_count = prompt->token_count;
    request.images = images;
    request.image_count = 1;
    request.max_tokens = 64;
    request.temperature = 0;
    failed = nybble_submit(model, &request, &stream);
  }
  while (!failed) {
    const nybble_event* event;
    failed = nybble_stream_next(stream, &event);
    if (!event) break;
    fwrite(event->text, 1, event->text_size, stdout);
    if (event->summary) fprintf(stderr, "image %.2f s\n", event->summary->image_seconds);
  }
  if (failed) fprintf(stderr, "%s\n", nybble_last_error());

  nybble_stream_free(stream);
  nybble_text_free(prompt);
  nybble_tokenizer_free(tokenizer);
  nybble_model_free(model);
  nybble_image_free(image);
  return failed;
}
