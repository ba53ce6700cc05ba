/* Writes a model's logits for fixed tokens to standard output, for bench/llama_cpp.py to compare.
 *
 *     llama_logits MODEL DEVICE BACK-END-FOLDER
 *
 * The batches are a prompt, single tokens, and a few at once, since each takes other kernels. */
#include <llama.h>
#include <stdio.h>

int main(int argc, char **argv) {
    static const int batches[] = {200, 1, 1, 1, 8, 32, 1};
    if (argc != 4) return 2;
    ggml_backend_load_all_from_path(argv[3]);
    ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(argv[2]), NULL};
    struct llama_model_params wanted = llama_model_default_params();
    wanted.devices = devices;
    struct llama_model *model = llama_model_load_from_file(argv[1], wanted);
    struct llama_context *context =
        model ? llama_init_from_model(model, llama_context_default_params()) : NULL;
    if (!context) return 1;

    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model)), position = 0;
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    for (size_t i = 0; i < sizeof batches / sizeof *batches; i++) {
        llama_batch_ext_clear(batch);
        for (int at = 0; at < batches[i]; at++, position++) {
            llama_batch_ext_add_token(batch, 0, 7919 * (position + 1) % vocabulary);
            llama_batch_ext_set_pos(batch, at, &position);
        }
        llama_batch_ext_set_output_logits(batch, batches[i] - 1, true);
        if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) return 1;
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), (size_t)vocabulary, stdout);
    }
    llama_batch_ext_free(batch);
    llama_free(context);
    llama_model_free(model);
    return 0;
}
